# An agent with this plugin, which `dsh-host plugin dev` runs. Each build is swapped in.
# On macOS the library ends in .dylib.
- extends: base
- id: loop
  name: ./target/debug/libplugin_template_loop.so
