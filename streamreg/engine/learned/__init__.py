"""Knowing learned rows again by their content, whatever file or table holds them now."""
