# A conversation in the terminal.
- extends: base
- insert:
    - {id: ui, name: ui-chat}
