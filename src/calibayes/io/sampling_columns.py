"""Finding the columns that may hold weights, groups and times, by their names and first cells.

Whether a possible column is used can depend on all rows, which `sampling_values` reads.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from calibayes.data.row_columns import COUNT_NAMES
from calibayes.data.topics import names_a_topic
from calibayes.io import names
from calibayes.io.columns import Column, matching_column
from calibayes.io.options import ReadOptions
from calibayes.io.plan import Plan
from calibayes.io.times import looks_like_dates

NONE = "none"  # This value of a setting says that no column has the role.
SETTINGS = "weight_column", "group_column", "time_column"

# The patterns match a name's words in lower case, joined by underscores.
_WEIGHTS = re.compile(
    r"(sampl(e|ing)|survey|design|row|case|instance|example|obs(ervation)?|importance|freq(uency)?"
    r"|ipw?)_?(weight|wt|wgt)s?|pweights?"
)
_MAYBE_WEIGHTS = re.compile(r"weights?|wts?|wgts?")
_NUMBER = r"_?(id|no|nr|nbr|num|number|key|code)"
_WHO = "patient|participant|person|user|customer|speaker|household|question"
_SUBJECTS = re.compile(rf"({_WHO})({_NUMBER})?|(subject|subj|client|group){_NUMBER}|groups|mrn")
_MAYBE_SUBJECTS = re.compile(r"group|subject")
_OF_A_CLASS = re.compile(
    r"(.*_)?(class|label|target|true|truth|pred\w*|bin|bucket|decile)_(ids?|idx|index)"
)
_TIMES = re.compile(
    r"(.*_)?(time_?stamps?|date_?times?|dates?|times?|ts|dt|ds|day|week|month)(_utc)?"
)
_MORE_TIMES = re.compile(r".*(_at|_on|date|time|timestamp)|(date|time|timestamp)_.*|created")
#: These words mark a date that describes a person or an outcome, and not when a row was scored.
_OTHER_TIMES = re.compile(
    r"birth|death|expir|sign_?up|regist|(^|_)(dob|born|died|label+(ed)?|outcome|resolved|closed"
    r"|updated?|modified|due|end|discharged?|last|first|next|since|to|join(ed)?|hired?|account"
    r"|duration|elapsed|latency)(_|$)"
)


@dataclass(frozen=True)
class SamplingColumns:
    """The columns that may describe how a table's rows were sampled, the likeliest first."""

    #: Maps a setting to the column that the user, or else the plan of an earlier file, names.
    given: dict[str, Column]
    weights: list[Column]  # Their names say that they hold weights.
    maybe_weights: list[Column]  # Their names could also mean a measurement, such as body weight.
    counts: list[Column]  # They count rows if the table is aggregated, and are features otherwise.
    groups: list[Column]
    times: list[Column]
    topics: list[Column]  # A file of questions may be sorted by one of them.

    @classmethod
    def of(
        cls, columns: Sequence[Column], options: ReadOptions, plan: Plan, classes: Sequence[Any]
    ) -> "SamplingColumns":
        """Find the possible columns. A column that is named after a class is never inferred."""
        given = {}
        for setting in SETTINGS:
            name = getattr(options, setting) or getattr(plan, setting)
            if name and not is_none(name) and (column := matching_column(name, columns)):
                given[setting] = column
        ids = [x for name in options.id_columns if (x := matching_column(name, columns))]
        words = {x: words_of(x.name) for x in columns if not pa.types.is_nested(x.head.type)}
        stated = {*options.columns, *options.classes, options.label_column, *plan.scores, *classes}
        taken = set(map(names.key, [*stated, *(plan.labels if plan.form else ())]))

        def named(*patterns: re.Pattern[str]) -> list[Column]:
            found = (x for pattern in patterns for x in words if pattern.fullmatch(words[x]))
            free = (x for x in dict.fromkeys(found) if x.key not in taken)
            return [x for x in free if not _is_a_class(x, columns, options)]

        def numeric(pattern: re.Pattern[str]) -> list[Column]:
            return [each for each in named(pattern) if each.is_numeric and each not in ids]

        counts = [each for each in numeric(COUNT_NAMES) if each.content == "whole numbers"]
        usual = [x for x in words if x.is_id or words[x].endswith("_id")]
        usual = [x for x in usual if x.key not in taken and not _OF_A_CLASS.fullmatch(words[x])]
        groups = dict.fromkeys([*named(_SUBJECTS), *ids, *usual, *named(_MAYBE_SUBJECTS)])
        times = [x for x in named(_TIMES, _MORE_TIMES) if not _OTHER_TIMES.search(words[x])]
        times = [x for x in sorted(times, key=lambda x: "_" in words[x]) if _holds_times(x)]
        return cls(
            given,
            [each for each in named(_WEIGHTS) if each not in ids and each.content != "nothing"],
            numeric(_MAYBE_WEIGHTS),
            counts,
            [x for x in groups if x in words and x.is_discrete and x not in times],
            times,
            [x for x in words if names_a_topic(x.name) and x.is_discrete],
        )

    def beside(self, features: Collection[str]) -> "SamplingColumns":
        """Return the columns that remain possible if the named ones are features.

        A feature such as weight or count is a measurement. New rows share the values of a feature
        such as store_id, so its values are not a sample of groups. A feature that identifies people
        or holds times keeps that role too, because the rows depend on each other all the same.
        """
        return replace(
            self,
            maybe_weights=[each for each in self.maybe_weights if each.name not in features],
            counts=[each for each in self.counts if each.name not in features],
            groups=[x for x in self.groups if x.name not in features or names_a_subject(x.name)],
        )

    @property
    def names(self) -> list[str]:
        """The names of all these columns, which a reader must keep."""
        others = (each.name for each in (*self.groups, *self.topics))
        return list(dict.fromkeys([*self.apart, *others]))

    @property
    def apart(self) -> list[str]:
        """The names of the columns that hold neither scores nor labels.

        Usual names of ids are left out, because the reader has its own rules for them.
        """
        weights = *self.weights, *self.maybe_weights, *self.counts
        groups = (each for each in self.groups if not each.is_id)
        return [each.name for each in (*self.given.values(), *weights, *groups, *self.times)]


def is_none(setting: str | None) -> bool:
    """Return whether a setting's value says that no column has the role."""
    return setting is not None and setting.lower() == NONE


def words_of(name: str) -> str:
    """Return a name as `names.key` does, but also split where the case changes, as in PatientID."""
    return names.key(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name))


def names_a_subject(name: str) -> bool:
    """Return whether a column's name says that it identifies people, or similar sampled units."""
    return bool(_SUBJECTS.fullmatch(words_of(name)))


def may_name_a_category(name: str) -> bool:
    """Return whether a column's name may mean a category, such as the arm of a trial."""
    return bool(_MAYBE_SUBJECTS.fullmatch(words_of(name)))


def names_a_date(name: str) -> bool:
    """Return whether a column's name says that it holds dates, which cannot be durations."""
    return bool(re.search(r"date|stamp|_at$", words_of(name)))


def _holds_times(column: Column) -> bool:
    is_stamp = column.key in ("timestamp", "timestamps") and column.is_numeric
    return is_stamp or looks_like_dates(column.head, names_a_date(column.name))


def _is_a_class(column: Column, columns: Sequence[Column], options: ReadOptions) -> bool:
    """Return whether a column's name is also a label, or is part of a name such as prob_weight."""
    usual = {*names.LABELS, *names.MAYBE_LABELS, *names.PREDICTED, names.key(options.label_column)}
    labels = (each for each in columns if each.key in usual and each.content == "text")
    others = (each for each in columns if each is not column and each.content == "numbers")
    paired = {f"predicted_{column.key}", f"pred_{column.key}"}
    return (
        any(column.key == names.key(label) for each in labels for label in each.distinct)
        or any(each.score_word and names.key(each.class_name) == column.key for each in others)
        or any(each.key in paired for each in columns)
    )
