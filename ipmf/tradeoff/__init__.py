"""The trade-off between similarity and quality: runs over starts, their scores, a report and a dial."""
