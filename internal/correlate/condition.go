package correlate

import (
	"context"

	"github.com/open-telemetry/opentelemetry-collector-contrib/pkg/ottl"
	"github.com/open-telemetry/opentelemetry-collector-contrib/pkg/ottl/contexts/ottllog"
	"github.com/open-telemetry/opentelemetry-collector-contrib/pkg/ottl/ottlfuncs"
	"go.opentelemetry.io/collector/component"

	"github.com/otelcol-gpusec/otelcol-gpusec/internal/event"
)

type logContext = *ottllog.TransformContext

// condition is nil where a rule sets none.
type condition = *ottl.Condition[logContext]

type conditionParser struct{ parser ottl.Parser[logContext] }

func newConditionParser(telemetry component.TelemetrySettings) (conditionParser, error) {
	functions := ottlfuncs.StandardConverters[logContext]()
	meanBytes := ottl.NewFactory("MeanBytes", nil, func(ottl.FunctionContext, ottl.Arguments) (ottl.ExprFunc[logContext], error) {
		return func(_ context.Context, log logContext) (any, error) { return event.MeanBytes(log.GetLogRecord()), nil }, nil
	})
	functions[meanBytes.Name()] = meanBytes
	parser, err := ottllog.NewParser(functions, telemetry)
	return conditionParser{parser}, err
}

func (p conditionParser) parse(text scalar) (condition, error) {
	if text.Text == "" {
		return nil, nil
	}
	parsed, err := p.parser.ParseCondition(text.Text)
	if err != nil {
		return nil, text.Errorf("%w", err)
	}
	return parsed, nil
}
