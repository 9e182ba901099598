name: salescoach-tool-gateway
services:
  gateway:
    project: .
    host: function
    language: python
