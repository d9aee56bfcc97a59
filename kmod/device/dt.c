// SPDX-License-Identifier: GPL-2.0
/*
 * Reserved memory and a doorbell, described by the device tree; dts/ has the binding. There is one
 * doorbell in each direction, whichever station is meant.
 */
#include <linux/interrupt.h>
#include <linux/io.h>
#include <linux/irq.h>
#include <linux/module.h>
#include <linux/of.h>
#include <linux/of_address.h>
#include <linux/of_reserved_mem.h>
#include <linux/platform_device.h>

#include "dt.h"

static void dt_register_ring(struct shmbell_device *device, u32 station)
{
	struct dt_region *dt = container_of(device, struct dt_region, device);

	writel(dt->doorbell_value, dt->doorbell);
}

static irqreturn_t dt_interrupt(int irq, void *data)
{
	struct dt_region *dt = data;

	if (dt->ack) {
		writel(dt->ack_value, dt->ack);
		/* The write may be posted. It must not land late, and clear a ring that we miss. */
		readl(dt->ack);
	}
	shmbell_device_interrupt(&dt->device);
	return IRQ_HANDLED;
}

/* NULL if there is none. Not reserved, since its other bits may belong to other devices. */
static void __iomem *dt_map_register(struct platform_device *pdev, const char *name)
{
	struct resource *res = platform_get_resource_byname(pdev, IORESOURCE_MEM, name);
	struct device *dev = &pdev->dev;

	if (!res)
		return NULL;
	if (resource_size(res) < sizeof(u32) || !IS_ALIGNED(res->start, sizeof(u32))) {
		dev_err_probe(dev, -EINVAL, "the %s register must be an aligned word\n", name);
		return IOMEM_ERR_PTR(-EINVAL);
	}
	return devm_ioremap(dev, res->start, sizeof(u32)) ?: IOMEM_ERR_PTR(-ENOMEM);
}

static int dt_get_registers(struct dt_region *dt, struct platform_device *pdev)
{
	struct device *dev = &pdev->dev;
	int irq;

	dt->doorbell = dt_map_register(pdev, "doorbell");
	if (IS_ERR(dt->doorbell))
		return PTR_ERR(dt->doorbell);
	if (!dt->doorbell)
		return dev_err_probe(dev, -EINVAL, "needs a doorbell register, or mboxes\n");
	dt->ack = dt_map_register(pdev, "ack");
	if (IS_ERR(dt->ack))
		return PTR_ERR(dt->ack);
	irq = platform_get_irq_optional(pdev, 0);
	if (irq < 0)
		return dev_err_probe(dev, irq, "a doorbell register needs an interrupt\n");
	if (!dt->ack && !(irq_get_trigger_type(irq) & IRQ_TYPE_EDGE_BOTH))
		return dev_err_probe(dev, -EINVAL,
				     "the interrupt needs an ack register, or an edge trigger\n");
	dt->device.ring = dt_register_ring;
	return devm_request_irq(dev, irq, dt_interrupt, 0, dev_name(dev), dt);
}

static int dt_get_doorbell(struct dt_region *dt, struct platform_device *pdev)
{
	if (!device_property_present(&pdev->dev, "mboxes"))
		return dt_get_registers(dt, pdev);
	if (platform_get_resource(pdev, IORESOURCE_MEM, 0))
		return dev_err_probe(&pdev->dev, -EINVAL, "has both registers and mboxes\n");
	return shmbell_dt_get_mailboxes(dt);
}

/* Why the memory of @node cannot be shared, or NULL. */
static const char *dt_check_memory(struct device_node *node, struct resource *res)
{
	struct reserved_mem *reserved = node ? of_reserved_mem_lookup(node) : NULL;

	if (!reserved)
		return "must name a node in /reserved-memory";
	/* Else the kernel chooses the address, and the other stations cannot know it. */
	if (of_address_to_resource(node, 0, res) || res->start != reserved->base ||
	    !of_address_to_resource(node, 1, &(struct resource){}))
		return "must have one fixed reg";
	if (!of_property_read_bool(node, "no-map") || of_property_read_bool(node, "reusable"))
		return "must be no-map, and not reusable";
	return NULL;
}

static int dt_get_memory(struct dt_region *dt, struct device *dev)
{
	struct device_node *node = of_parse_phandle(dev->of_node, "memory-region", 0);
	struct resource res;
	const char *fault = dt_check_memory(node, &res);

	of_node_put(node);
	if (fault)
		return dev_err_probe(dev, -EINVAL, "memory-region %s\n", fault);
	/* Programs map it cacheable, and nobody cleans or invalidates. */
	if (!of_dma_is_coherent(dev->of_node))
		return dev_err_probe(dev, -EINVAL, "the memory must be dma-coherent\n");
	dt->device.base = res.start;
	dt->device.bytes = resource_size(&res);
	return 0;
}

/* *@value keeps its default if the property is absent. */
static int dt_get_number(struct device *dev, const char *name, u32 *value)
{
	if (device_property_present(dev, name) && device_property_read_u32(dev, name, value))
		return dev_err_probe(dev, -EINVAL, "%s must be one cell\n", name);
	return 0;
}

/* Firmware knows no station that lacks a claim of its own. */
static int dt_get_station(struct device *dev, u32 *station)
{
	int err = dt_get_number(dev, "shmbell,station", station);

	if (!err && *station >= SHMBELL_MAX_STATIONS)
		return dev_err_probe(dev, -EINVAL, "station %u is not below %u\n", *station,
				     SHMBELL_MAX_STATIONS);
	return err;
}

static int dt_get_label(struct dt_region *dt, struct device *dev)
{
	const char **label = &dt->device.label;

	if (device_property_present(dev, "label") &&
	    (device_property_read_string(dev, "label", label) || !**label ||
	     strlen(*label) >= SHMBELL_NAME_BYTES))
		return dev_err_probe(dev, -EINVAL, "label must have 1 to %d bytes\n",
				     SHMBELL_NAME_BYTES - 1);
	return 0;
}

static int dt_probe(struct platform_device *pdev)
{
	struct device *dev = &pdev->dev;
	struct dt_region *dt;
	int err;

	dt = devm_kzalloc(dev, sizeof(*dt), GFP_KERNEL);
	if (!dt)
		return -ENOMEM;
	dt->device.dev = dev;
	dt->doorbell_value = 1;
	dt->ack_value = 1;
	err = dt_get_label(dt, dev);
	err = err ?: dt_get_station(dev, &dt->device.station);
	err = err ?: dt_get_number(dev, "shmbell,doorbell-value", &dt->doorbell_value);
	err = err ?: dt_get_number(dev, "shmbell,ack-value", &dt->ack_value);
	err = err ?: dt_get_memory(dt, dev);
	return err ?: dt_get_doorbell(dt, pdev) ?: devm_shmbell_device_add(&dt->device);
}

static const struct of_device_id dt_ids[] = { { .compatible = "shmbell,region" }, {} };
MODULE_DEVICE_TABLE(of, dt_ids);

static struct platform_driver dt_driver = {
	.driver = { .name = KBUILD_MODNAME, .of_match_table = dt_ids },
	.probe = dt_probe,
};
module_platform_driver(dt_driver);

MODULE_DESCRIPTION("shmbell on reserved memory that a coprocessor shares");
MODULE_LICENSE("GPL");
