name: salescoach-tool-gateway
services:
  gateway:
    project: .
    host: function
    language: python
hooks:
  preprovision:
    posix:
      shell: sh
      run: python3 infra/configure.py preprovision
    windows:
      shell: pwsh
      run: python infra/configure.py preprovision; exit $LASTEXITCODE
  postprovision:
    posix:
      shell: sh
      run: python3 infra/configure.py postprovision
    windows:
      shell: pwsh
      run: python infra/configure.py postprovision; exit $LASTEXITCODE
