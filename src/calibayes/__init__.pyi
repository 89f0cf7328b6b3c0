from . import gvi as gvi
from . import metrics as metrics
from . import plots as plots
from . import shift as shift
from .calibrators.anchored.calibrator import AnchoredBNN as AnchoredBNN
from .calibrators.bbq import BBQ as BBQ
from .calibrators.decoupled.calibrator import DecoupledBNN as DecoupledBNN
from .calibrators.histogram import HistogramBinning as HistogramBinning
from .calibrators.isotonic import IsotonicCalibration as IsotonicCalibration
from .calibrators.linear import MatrixScaling as MatrixScaling
from .calibrators.linear import VectorScaling as VectorScaling
from .calibrators.many import fit_many as fit_many
from .calibrators.multilabel.calibrator import MultiLabel as MultiLabel
from .calibrators.platt import PlattScaling as PlattScaling
from .calibrators.temperature import TemperatureScaling as TemperatureScaling
from .decisions.costs import decide as decide
from .decisions.estimators import AutoAccept as AutoAccept
from .decisions.estimators import PredictionSets as PredictionSets
from .ensembles.classifier import DeepEnsembleClassifier as DeepEnsembleClassifier
from .ensembles.regressor import DeepEnsembleRegressor as DeepEnsembleRegressor
from .errors import DivergedError as DivergedError
from .loading import load as load
from .report.comparison import compare as compare
from .report.evaluation import evaluate as evaluate
from .wrappers.classifier import CalibratedClassifier as CalibratedClassifier
from .wrappers.shift_aware import ShiftAware as ShiftAware

__version__: str
