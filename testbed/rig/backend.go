package rig

import (
	"context"
	"errors"
	"net"

	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
	"go.opentelemetry.io/collector/receiver/receivertest"
)

// FreeEndpoint returns a loopback address on which nothing listens.
func FreeEndpoint() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return listener.Addr().String(), listener.Close()
}

// StartBackend runs the collector project's OTLP receiver in this process, and returns its gRPC endpoint.
func (r *Rig) StartBackend(ctx context.Context, logs consumer.Logs, traces consumer.Traces) (string, error) {
	endpoint, err := FreeEndpoint()
	if err != nil {
		return "", err
	}
	factory := otlpreceiver.NewFactory()
	config, settings := factory.CreateDefaultConfig(), receivertest.NewNopSettings(factory.Type())
	config.(*otlpreceiver.Config).Protocols.GRPC.GetOrInsertDefault().NetAddr.Endpoint = endpoint
	// Both calls return the one receiver that serves this configuration.
	_, logsErr := factory.CreateLogs(ctx, settings, config, logs)
	backend, tracesErr := factory.CreateTraces(ctx, settings, config, traces)
	if err := errors.Join(logsErr, tracesErr); err != nil {
		return "", err
	}
	r.OnClose(func() error { return backend.Shutdown(context.WithoutCancel(ctx)) })
	return endpoint, backend.Start(ctx, componenttest.NewNopHost())
}
