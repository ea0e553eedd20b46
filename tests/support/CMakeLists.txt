# Parts that several test folders link.
