"""What calibayes keeps on disk. Nothing is unpickled or written in place. Private."""
