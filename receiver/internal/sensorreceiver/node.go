package sensorreceiver

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"

	"github.com/otelcol-gpusec/otelcol-gpusec/internal/event"
)

func describeNode(root string) event.Node {
	read := func(path string) string {
		content, _ := os.ReadFile(path) // an attribute that cannot be had is left out
		return strings.TrimSpace(string(content))
	}
	// In a container, the kernel gives the container's name.
	name := read("/proc/sys/kernel/hostname")
	if filepath.Clean(root) != "/" {
		name = cmp.Or(read(filepath.Join(root, "etc/hostname")), os.Getenv("K8S_NODE_NAME"), name)
	}
	return event.Node{
		HostName:    name,
		HostID:      read(filepath.Join(root, "etc/machine-id")),
		BootID:      read("/proc/sys/kernel/random/boot_id"),
		ClusterName: os.Getenv("K8S_CLUSTER_NAME"),
		NodeName:    os.Getenv("K8S_NODE_NAME"),
	}
}
