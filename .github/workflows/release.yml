# Each commit on main is tested, and then deployed to one environment after another.
name: Release

on:
  push:
    branches: [main]

permissions: {}

jobs:
  tests:
    uses: ./.github/workflows/test.yml
    permissions:
      contents: read

  dev:
    needs: tests
    uses: ./.github/workflows/deploy.yml
    with:
      environment: dev
    permissions:
      contents: read
      id-token: write

  test:
    needs: dev
    uses: ./.github/workflows/deploy.yml
    with:
      environment: test
    permissions:
      contents: read
      id-token: write

  prod:
    needs: test
    uses: ./.github/workflows/deploy.yml
    with:
      environment: prod
    permissions:
      contents: read
      id-token: write
