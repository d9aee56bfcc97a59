# SPDX-License-Identifier: MIT
# Container Device Interface: a container that asks for shmbell/node=kernel gets /dev/shmbell.
cdiVersion: "0.3.0"
kind: shmbell/node
devices:
  - name: kernel
    containerEdits:
      deviceNodes:
        - path: /dev/shmbell
          permissions: rw
