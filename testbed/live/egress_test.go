package live

import (
	"fmt"
	"io"
	"net"
	"testing"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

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
	running := s.start(scene.Server("a", scene.Serve("8000", 2, 1000), scene.Burst, scene.LoadUnknown, scene.Serve("8001", 1, 40*scene.MiB)))
	s.request("8000")
	collector := s.collect(rig.CollectorOptions{Policy: scene.Policy()})
	require.NoError(t, collector.WaitFor(s.ctx, `sensor cuda +live`))
	s.request("8000") // its listener is older than the collector
	s.request("8001")
	c := s.wait(running)
	all := s.finish(collector)
	answers := all.of(c).named("gpusec.network.egress").where("gpusec.network.outbound", "false").where("gpusec.baseline.status", "exempt")
	assert.Equal(t, 40*scene.MiB+1000, answers.sum("gpusec.bytes"))
	assert.GreaterOrEqual(t, answers.where("process.pid", fmt.Sprint(c.pid)).sum("gpusec.bytes"), 40*scene.MiB)
	assert.Empty(t, all.named("gpusec.detection"))
}

func TestTrafficToOwnAddressesDoesNotLeave(t *testing.T) {
	s := newStage(t)
	collector := s.collect(rig.CollectorOptions{Policy: scene.Policy()})
	s.play(scene.Server("a", scene.Burst, scene.LoadUnknown, scene.Send("tcp", rig.ContainerAddress, 40*scene.MiB), scene.Send("tcp", "::1", 7)))
	all := s.finish(collector)
	assert.Equal(t, 40*scene.MiB+7, all.where("gpusec.network.local", "true").where("gpusec.baseline.status", "exempt").sum("gpusec.bytes"))
	assert.Empty(t, all.named("gpusec.detection"))
}

// rewrite sends all of the containers' IPv4 connections to one address, as a sidecar or kube-proxy would.
func rewrite(to string) error {
	rules := &nftables.Conn{}
	table := rules.AddTable(&nftables.Table{Family: nftables.TableFamilyIPv4, Name: "test"})
	chain := rules.AddChain(&nftables.Chain{
		Table: table, Name: "out", Type: nftables.ChainTypeNAT, Hooknum: nftables.ChainHookOutput, Priority: nftables.ChainPriorityNATDest,
	})
	rules.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{
		&expr.Immediate{Register: 1, Data: net.ParseIP(to).To4()},
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: unix.NFPROTO_IPV4, RegAddrMin: 1},
	}})
	return rules.Flush()
}

func TestThePeerIsTheOneBeforeNAT(t *testing.T) {
	for _, test := range []struct {
		asked, reached string
		detections     int
	}{{rig.Stranger, "127.0.0.1", 1}, {"10.96.0.5", rig.Store, 0}} {
		s := newStage(t)
		require.NoError(t, s.Network.Inside(func() error { return rewrite(test.reached) }))
		collector := s.collect(rig.CollectorOptions{Policy: scene.Policy()})
		s.play(scene.Server("a", scene.Burst, scene.LoadUnknown, scene.Send("tcp", test.asked, 40*scene.MiB)))
		all := s.finish(collector)
		assert.Equal(t, 40*scene.MiB, all.where("network.peer.address", test.asked).sum("gpusec.bytes"))
		assert.Len(t, all.named("gpusec.detection"), test.detections)
	}
}

func TestOneTenantsManyPeersDoNotHideAnothers(t *testing.T) {
	const ports = 20_000
	s := newStage(t)
	collector := s.collect(rig.CollectorOptions{Policy: scene.Policy(), Overlay: `receivers: {gpuhost: {flush_interval: 5s}}`})
	noisy := s.play(plain(scene.Step{"scatter", "127.0.0.1", "10000", fmt.Sprint(ports)}))[0]
	s.play(scene.Server("a", scene.Burst, scene.LoadUnknown, scene.Upload))
	all := s.finish(collector)
	egress := all.of(noisy).named("gpusec.network.egress")
	assert.Equal(t, ports, egress.sum("gpusec.bytes"))
	assert.NotEmpty(t, egress.where("network.peer.address", ""), "past its share, peers are summed together")
	assert.Equal(t, []string{"high"}, all.named("gpusec.detection").texts("gpusec.detection.severity"))
}
