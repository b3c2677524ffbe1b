"""MuJoCo's three engines, MJX, C and Warp, behind one function."""
