"""The trade-off between similarity and quality: runs over starts, their scores, and a report."""
