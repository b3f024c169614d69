package workload

import (
	"cmp"
	"encoding/json"
	"path"
	"strings"

	"github.com/otelcol-gpusec/otelcol-gpusec/internal/event"
	"github.com/otelcol-gpusec/otelcol-gpusec/internal/safefile"
)

const maxConfigSize = 8 << 20

// bundleDirs are where managers keep the bundles of running containers; %s is the id.
var bundleDirs = []string{
	"/run/containerd/io.containerd.runtime.v2.task/k8s.io/%s",
	"/run/containerd/io.containerd.runtime.v2.task/moby/%s",
	"/run/k3s/containerd/io.containerd.runtime.v2.task/k8s.io/%s",
	"/run/containers/storage/overlay-containers/%s/userdata",
}

// bundle is the part of an OCI config.json that we keep. The rest includes secrets.
type bundle struct {
	Hooks       map[string][]hook         `json:"hooks"` // by stage
	Annotations map[string]string         `json:"annotations"`
	Mounts      []struct{ Source string } `json:"mounts"`
}

type hook struct {
	Path string   `json:"path"`
	Args []string `json:"args"`
}

// dockerConfig is the part of Docker's config.v2.json that names a container.
type dockerConfig struct {
	Name   string
	Config struct{ Image string }
}

// readJSON reports whether the file could be read. Names are optional, so the cause is of no use.
func readJSON[T bundle | dockerConfig](root, name string) (T, bool) {
	var config T
	file, err := safefile.OpenInRoot(root, name, maxConfigSize)
	if err != nil {
		return config, false
	}
	defer file.Close()
	err = json.NewDecoder(file).Decode(&config)
	return config, err == nil
}

func readBundle(root, dir string) (bundle, bool) {
	return readJSON[bundle](root, path.Join(dir, "config.json"))
}

// dockerDir allows for a moved data-root: Docker mounts /etc/hostname from the container's directory.
func (b bundle) dockerDir(id string) string {
	for _, mount := range b.Mounts {
		if strings.HasSuffix(mount.Source, "/containers/"+id+"/hostname") {
			return path.Dir(mount.Source)
		}
	}
	return path.Join("/var/lib/docker/containers", id)
}

// describe names a container from the annotations of containerd or CRI-O, or from Docker's record.
func describe(root, id string, b bundle) event.Workload {
	a := b.Annotations
	docker, _ := readJSON[dockerConfig](root, path.Join(b.dockerDir(id), "config.v2.json"))
	w := event.Workload{
		Key:           id,
		ContainerID:   id,
		ContainerName: strings.TrimPrefix(docker.Name, "/"),
		PodUID:        cmp.Or(a["io.kubernetes.cri.sandbox-uid"], a["io.kubernetes.pod.uid"]),
		PodName:       cmp.Or(a["io.kubernetes.cri.sandbox-name"], a["io.kubernetes.pod.name"]),
		Namespace:     cmp.Or(a["io.kubernetes.cri.sandbox-namespace"], a["io.kubernetes.pod.namespace"]),
		PodContainer:  cmp.Or(a["io.kubernetes.cri.container-name"], a["io.kubernetes.container.name"]),
	}
	image := cmp.Or(a["io.kubernetes.cri.image-name"], a["io.kubernetes.cri-o.ImageName"], docker.Config.Image)
	w.ImageName, w.ImageTag = splitImage(image)
	return w
}

func splitImage(reference string) (name, tag string) {
	name, _, _ = strings.Cut(reference, "@")
	if colon := strings.LastIndexByte(name, ':'); colon > strings.LastIndexByte(name, '/') {
		return name[:colon], name[colon+1:]
	}
	return name, ""
}
