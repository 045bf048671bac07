"""Read CSV as people save it: find its layout, cut it into records, and parse them."""
