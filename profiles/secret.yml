# Stores keys in the home.
- standalone: true
- insert:
    - {id: secrets, name: core-secrets}
    - {id: ui, name: ui-secret}
