# The Agent Client Protocol, for editors.
- extends: base
- insert:
    - {id: ui, name: ui-acp}
