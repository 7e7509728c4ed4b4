# An agent with this plugin, which `dsh-host plugin dev` runs. Each build is swapped in.
# On macOS the library ends in .dylib.
- extends: base
- insert:
    - id: plugin-template
      name: ./target/debug/libplugin_template.so
