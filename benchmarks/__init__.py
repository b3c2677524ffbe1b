"""Speed beside the peers, and reproductions of the thesis. Run ``python -m benchmarks``."""
