package upstream

import (
	"context"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// importedPower gives the hook copies of Nodes, as the provider's other methods get.
type importedPower struct{ opts Options }

func (p importedPower) CheckStop(ctx context.Context, req cloudprovider.StopInstanceRequest) error {
	req.Node = req.Node.DeepCopy()
	return p.opts.classify(p.opts.Power.CheckStop(ctx, req))
}

func (p importedPower) StopInstance(ctx context.Context, req cloudprovider.StopInstanceRequest) error {
	req.Node = req.Node.DeepCopy()
	return p.opts.classify(p.opts.Power.StopInstance(ctx, req))
}
