"""The report sections of an errors study."""
