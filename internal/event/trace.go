package event

import (
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
)

const keySummary = "gpusec.detection.summary"

// AppendTrace adds a root span named for the rule, with a child span for each piece of evidence.
// A later revision's spans hang beneath the first root, so the trace keeps a single root.
func (d *Detection) AppendTrace(traces ptrace.Traces, resource pcommon.Resource) {
	group := traces.ResourceSpans().AppendEmpty()
	resource.CopyTo(group.Resource())
	scope := group.ScopeSpans().AppendEmpty()
	scope.Scope().SetName(ServiceName)

	addSpan := func(name, step string, start, end time.Duration) ptrace.Span {
		span := scope.Spans().AppendEmpty()
		span.SetName(name)
		span.SetKind(ptrace.SpanKindInternal)
		span.SetTraceID(d.ID)
		span.SetSpanID(d.spanID(d.Revision, step))
		span.SetStartTimestamp(pcommon.NewTimestampFromTime(d.Wall(start)))
		span.SetEndTimestamp(pcommon.NewTimestampFromTime(d.Wall(end)))
		return span
	}

	root := addSpan(d.Rule, "", d.Evidence[0].Start(), d.Uptime)
	if d.Revision > 1 {
		root.SetParentSpanID(d.spanID(1, ""))
	}
	d.put(root.Attributes())
	root.Attributes().PutStr(keyLayer, string(LayerDetection))
	putText(root.Attributes(), keySummary, d.Summary)
	if d.Severity >= High {
		// Backends keep and highlight failed traces.
		root.Status().SetCode(ptrace.StatusCodeError)
		root.Status().SetMessage(d.Summary)
	}
	for i := range d.Evidence {
		evidence := &d.Evidence[i]
		span := addSpan(string(evidence.Name), evidence.Step, evidence.Start(), evidence.Uptime)
		span.SetParentSpanID(root.SpanID())
		evidence.put(span.Attributes())
	}
}
