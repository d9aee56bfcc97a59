// SPDX-License-Identifier: GPL-2.0
/* QEMU's ivshmem-doorbell device. A peer's id is its station, and all rings use vector 0. */
#include <linux/interrupt.h>
#include <linux/module.h>
#include <linux/pci.h>

#include "device.h"

#define IVSHMEM_DEVICE_ID 0x1110
#define IVSHMEM_BAR_REGISTERS 0
#define IVSHMEM_BAR_MEMORY 2

#define IVSHMEM_POSITION 0x08
#define IVSHMEM_DOORBELL 0x0c
#define IVSHMEM_DOORBELL_PEER_SHIFT 16

struct ivshmem {
	struct shmbell_device device;
	void __iomem *registers;
};

static void ivshmem_ring(struct shmbell_device *device, u32 station)
{
	struct ivshmem *ivshmem = container_of(device, struct ivshmem, device);

	writel(station << IVSHMEM_DOORBELL_PEER_SHIFT, ivshmem->registers + IVSHMEM_DOORBELL);
}

/* With MSI-X the status register stays zero. */
static irqreturn_t ivshmem_interrupt(int irq, void *device)
{
	shmbell_device_interrupt(device);
	return IRQ_HANDLED;
}

static int ivshmem_probe(struct pci_dev *pdev, const struct pci_device_id *id)
{
	struct device *dev = &pdev->dev;
	struct ivshmem *ivshmem;
	int err;

	/* Leave ivshmem-plain, and revisions that may not be ready yet, to other drivers. */
	if (!pdev->msix_cap || !pdev->revision)
		return -ENODEV;
	ivshmem = devm_kzalloc(dev, sizeof(*ivshmem), GFP_KERNEL);
	if (!ivshmem)
		return -ENOMEM;
	err = pcim_enable_device(pdev);
	if (err)
		return err;
	ivshmem->registers = devm_ioremap_resource(dev, &pdev->resource[IVSHMEM_BAR_REGISTERS]);
	if (IS_ERR(ivshmem->registers))
		return PTR_ERR(ivshmem->registers);

	ivshmem->device.dev = dev;
	ivshmem->device.base = pci_resource_start(pdev, IVSHMEM_BAR_MEMORY);
	ivshmem->device.bytes = pci_resource_len(pdev, IVSHMEM_BAR_MEMORY);
	ivshmem->device.station = readl(ivshmem->registers + IVSHMEM_POSITION);
	ivshmem->device.ring = ivshmem_ring;
	if (ivshmem->device.station > SHMBELL_LAST_STATION)
		return dev_err_probe(dev, -EINVAL, "%#x is no peer's id\n",
				     ivshmem->device.station);

	pci_set_master(pdev);
	err = pci_alloc_irq_vectors(pdev, 1, 1, PCI_IRQ_MSIX);
	if (err < 0)
		return dev_err_probe(dev, err, "cannot have an MSI-X vector\n");
	err = devm_request_irq(dev, pci_irq_vector(pdev, 0), ivshmem_interrupt, 0, KBUILD_MODNAME,
			       &ivshmem->device);
	return err ?: devm_shmbell_device_add(&ivshmem->device);
}

static const struct pci_device_id ivshmem_ids[] = {
	{ PCI_DEVICE(PCI_VENDOR_ID_REDHAT_QUMRANET, IVSHMEM_DEVICE_ID) }, {}
};
MODULE_DEVICE_TABLE(pci, ivshmem_ids);

static struct pci_driver ivshmem_driver = {
	.name = KBUILD_MODNAME,
	.id_table = ivshmem_ids,
	.probe = ivshmem_probe,
};
module_pci_driver(ivshmem_driver);

MODULE_DESCRIPTION("shmbell on QEMU's ivshmem-doorbell");
MODULE_LICENSE("GPL");
