"""Tissue microarrays: finding the cores on a scan, and fitting a map of patients to them."""
