"""What people read: HTML pages, pictures and terminal tables."""
