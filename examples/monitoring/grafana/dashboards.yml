apiVersion: 1
providers:
  - name: crossdock
    type: file
    options:
      path: /etc/crossdock
