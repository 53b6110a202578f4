"""Redis: key layouts, and the operations of each transport behind one interface."""
