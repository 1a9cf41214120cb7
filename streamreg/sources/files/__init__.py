"""Files: finding them, and planning their pieces from where an earlier run left them."""
