"""`make bench`: band-opencode beside Band's own adapter, then alone at scale. docs/performance.md has the method."""
