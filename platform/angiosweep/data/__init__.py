"""Images and masks: layouts, readers, the packed cache, splits and phantoms."""
