# Does one task in the current folder, and prints the answer.
- extends: base
- insert:
    - {id: ui, name: ui-headless}
