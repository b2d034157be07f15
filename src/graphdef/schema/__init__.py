"""Op signatures and attribute values."""
