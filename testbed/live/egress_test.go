package live

import (
	"fmt"
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/otelcol-gpusec/otelcol-gpusec/testbed/rig"
	"github.com/otelcol-gpusec/otelcol-gpusec/testbed/scene"
)

// request connects to a container's "serve" step, and reads its whole answer.
func (s *stage) request(port string) {
	s.t.Helper()
	var connection net.Conn
	s.eventually("the container listens", func() bool {
		return s.Network.Outside(func() (err error) {
			connection, err = net.Dial("tcp", net.JoinHostPort(rig.ContainerAddress, port))
			return err
		}) == nil
	})
	defer connection.Close()
	_, err := io.Copy(io.Discard, connection)
	require.NoError(s.t, err)
}

func TestEgressCountsPayloadExactly(t *testing.T) {
	tests := []struct {
		how, peer, transport string
		size                 int
	}{
		{"tcp", rig.Store, "tcp", 20*scene.MiB + 1},
		{"tcp", rig.StrangerV6, "tcp", 3*scene.MiB + 2},
		{"sendfile", rig.Stranger, "tcp", 5*scene.MiB + 3},
		{"udp", rig.Store, "udp", 12_345},
		{"udp", rig.StrangerV6, "udp", 2_345},
	}
	s := newStage(t)
	collector := s.collect(rig.CollectorOptions{})
	var containers []rig.Container
	for _, test := range tests {
		containers = append(containers, plain(scene.Send(test.how, test.peer, test.size)))
	}
	ended := s.play(containers...)
	egress := s.finish(collector).named("gpusec.network.egress")
	for i, test := range tests {
		sent := egress.of(ended[i]).
			where("process.pid", fmt.Sprint(ended[i].pid)).
			where("network.peer.address", test.peer).
			where("network.peer.port", "443").
			where("network.transport", test.transport).
			where("gpusec.network.outbound", "true")
		assert.Equal(t, test.size, sent.sum("gpusec.bytes"), "%+v", test)
	}
}

func TestAnswersToClientsAreNotOutbound(t *testing.T) {
	s := newStage(t)
	collector := s.collect(rig.CollectorOptions{Policy: scene.Policy()})
	running := s.start(scene.Server("a", scene.Burst, scene.LoadUnknown, scene.Step{"serve", rig.ContainerAddress, "8000", fmt.Sprint(40 * scene.MiB)}))
	s.request("8000")
	c := s.wait(running)
	all := s.finish(collector)
	answers := all.of(c).named("gpusec.network.egress").where("gpusec.network.outbound", "false")
	assert.Equal(t, 40*scene.MiB, answers.where("process.pid", fmt.Sprint(c.pid)).sum("gpusec.bytes"))
	assert.Empty(t, all.named("gpusec.detection"))
}
