# Stores keys in the home.
- standalone: []
- insert:
    - {id: secrets, name: core-secrets}
    - {id: ui, name: ui-secret}
