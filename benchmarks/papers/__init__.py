"""The papers' tables and figures, and the returns and scores that go with them."""
