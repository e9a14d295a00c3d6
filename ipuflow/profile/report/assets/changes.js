// Starting the report of what has changed, which has only tables.

followLinks();
followTheme();
makeSortable(document);
