"""Final labels, exports, status and the HTML report."""
