"""MuJoCo's two engines, MJX and C, behind one function."""
