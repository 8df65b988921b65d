"""The trade-off between similarity and quality: runs from several initial couplings, and a report."""
