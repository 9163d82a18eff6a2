"""Providers' APIs: recognise a request (`paths`), cap it, and read what it cost."""
