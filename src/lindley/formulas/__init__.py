"""The language of study files: formulas, named quantities and response surfaces."""
