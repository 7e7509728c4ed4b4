# Reports what this machine enforces, and which providers have keys.
- extends: base
- standalone: true
- insert:
    - {id: ui, name: ui-doctor}
