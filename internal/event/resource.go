package event

import (
	"cmp"
	"fmt"

	"go.opentelemetry.io/collector/pdata/pcommon"
)

// Origin is what a resource says: the node, and the workload if there is one.
type Origin struct {
	Node     Node
	Workload Workload
}

// textFields lists the string attributes once, for both writing and reading.
func (o *Origin) textFields(visit func(key string, field *string)) {
	visit(keyHostName, &o.Node.HostName)
	visit(keyHostID, &o.Node.HostID)
	visit(keyBootID, &o.Node.BootID)
	visit(keyClusterName, &o.Node.ClusterName)
	visit(keyNodeName, &o.Node.NodeName)
	visit(keyWorkloadKey, &o.Workload.Key)
	visit(keyContainerID, &o.Workload.ContainerID)
	visit(keyContainerName, &o.Workload.ContainerName)
	visit(keyImageName, &o.Workload.ImageName)
	visit(keyPodUID, &o.Workload.PodUID)
	visit(keyPodName, &o.Workload.PodName)
	visit(keyNamespace, &o.Workload.Namespace)
	visit(keyPodContainer, &o.Workload.PodContainer)
	visit(keySlurmJob, &o.Workload.SlurmJob)
	visit(keySlurmAccount, &o.Workload.SlurmAccount)
}

func (o *Origin) put(resource pcommon.Resource) {
	m := resource.Attributes()
	m.PutStr(keyServiceName, ServiceName)
	m.PutInt(keySchemaVersion, SchemaVersion)
	o.textFields(func(key string, field *string) { putText(m, key, *field) })
	if o.Workload.ImageTag != "" {
		putList(m, keyImageTags, []string{o.Workload.ImageTag})
	}
}

// ReadOrigin fails for a resource written with a later schema than this release knows.
func ReadOrigin(resource pcommon.Resource) (Origin, error) {
	m := resource.Attributes()
	var o Origin
	o.textFields(func(key string, field *string) { *field = text(m, key) })
	if tags := list(m, keyImageTags); len(tags) > 0 {
		o.Workload.ImageTag = tags[0]
	}
	o.Workload.Key = cmp.Or(o.Workload.Key, o.Workload.ContainerID)
	if version := number(m, keySchemaVersion); version > SchemaVersion {
		return o, fmt.Errorf("%s is %d, but this release reads up to %d: upgrade it",
			keySchemaVersion, version, SchemaVersion)
	}
	return o, nil
}
