# Reports what this machine enforces, and which providers have keys.
- extends: base
- standalone: [sandbox, bwrap, seatbelt, world]
- insert:
    - {id: ui, name: ui-doctor}
