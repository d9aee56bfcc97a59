# SPDX-License-Identifier: (GPL-2.0-only OR MIT)
%YAML 1.2
---
$id: http://devicetree.org/schemas/shmbell,region.yaml#
$schema: http://devicetree.org/meta-schemas/core.yaml#

title: Memory and a doorbell shared with a coprocessor

maintainers: []

description: |
  A range of reserved memory that holds the shmbell layout, and a way for each
  side to interrupt the other: either a register and an interrupt, or mailboxes.
  A ring carries no data, and one too many does no harm. If there are several
  other processors, the doorbell must reach them all.

properties:
  compatible:
    const: shmbell,region

  label:
    description: The name by which programs know the device, of 1 to 63 bytes.

  memory-region:
    maxItems: 1
    description:
      A no-map child of /reserved-memory with one fixed reg, in whole pages.

  dma-coherent:
    description:
      Every processor that uses the memory is cache-coherent with the CPUs, and
      on Arm in their inner shareable domain. Nothing cleans or invalidates.

  shmbell,station:
    $ref: /schemas/types.yaml#/definitions/uint32
    maximum: 511
    default: 0
    description:
      This side's number, which no other user of the memory has. It must be the
      same in every boot.

  reg:
    minItems: 1
    items:
      - description: A 32-bit register. Writing it interrupts the other side.
      - description:
          A 32-bit register. Writing it lowers the interrupt, and reading it has
          no effect. Needed unless the interrupt is edge-triggered.

  reg-names:
    minItems: 1
    items:
      - const: doorbell
      - const: ack

  interrupts:
    maxItems: 1

  mboxes:
    minItems: 1
    items:
      - description:
          Interrupts the other side. If it is the only one, it also receives.
      - description: Receives.

  shmbell,mailbox-message:
    $ref: /schemas/types.yaml#/definitions/string
    enum: [ pointer, value ]
    description:
      How the mailbox controller's driver takes a message. With "pointer" it
      reads at most eight 32-bit words from there, or ignores the message. With
      "value" the word is in the pointer itself. Needed unless the driver knows
      the controller, and ignored if it does.

  shmbell,doorbell-value:
    $ref: /schemas/types.yaml#/definitions/uint32
    default: 1
    description: What is written to the doorbell register, or sent as a message.

  shmbell,ack-value:
    $ref: /schemas/types.yaml#/definitions/uint32
    default: 1
    description: What is written to the ack register.

required:
  - compatible
  - memory-region
  - dma-coherent

oneOf:
  - required:
      - reg
      - reg-names
      - interrupts
    properties:
      mboxes: false
  - required:
      - mboxes
    properties:
      reg: false
      interrupts: false

dependencies:
  shmbell,ack-value: [ reg ]
  shmbell,mailbox-message: [ mboxes ]

additionalProperties: false

examples:
  - |
    doorbell@30aa0000 {
        compatible = "shmbell,region";
        label = "dsp";
        memory-region = <&dsp_memory>;
        dma-coherent;
        reg = <0x30aa0000 4>, <0x30aa0004 4>;
        reg-names = "doorbell", "ack";
        interrupts = <88>;
    };
  - |
    sensor-hub {
        compatible = "shmbell,region";
        label = "sensors";
        memory-region = <&sensor_memory>;
        dma-coherent;
        mboxes = <&mailbox 0>, <&mailbox 1>;
    };
