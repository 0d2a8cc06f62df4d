package gce_test

import (
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/gce"
	"github.com/ccmkit/ccmkit/internal/emulator/gceserver"
)

func (c *cloud) checkStop(node *v1.Node) error {
	return c.api.Power.CheckStop(c.ctx, cloudprovider.StopInstanceRequest{Node: node})
}

func (c *cloud) stop(node *v1.Node) error {
	return c.api.Power.StopInstance(c.ctx, cloudprovider.StopInstanceRequest{Node: node})
}

func withLocalSSD(r *gceserver.Resource) {
	r.Disks = append(r.Disks, gceserver.AttachedDisk{Type: "SCRATCH", DeviceName: "local-ssd-0"})
}

func scheduled(s gceserver.Scheduling) func(*gceserver.Resource) {
	return func(r *gceserver.Resource) { r.Scheduling = s }
}

func TestAStopSkipsTheGracefulShutdownAndReturnsOnceAccepted(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		c.Behave(gceserver.Behavior{OperationTime: 2 * time.Minute})
		node := c.launch("a", scheduled(gceserver.Scheduling{
			ProvisioningModel: "SPOT", TerminationAction: "STOP", GracefulShutdown: &gceserver.GracefulShutdown{Enabled: true},
		}))
		must(t, c.checkStop(node))
		must(t, c.stop(node))
		wantSame(t, "once accepted", c.states(node), "Present")
		time.Sleep(2 * time.Minute)
		wantSame(t, "later", c.states(node), "Stopped")
	})
}

func TestWhatAStopWouldDestroyOrWipeIsRefused(t *testing.T) {
	for words, change := range map[string]func(*gceserver.Resource){
		"Local SSDs": withLocalSSD,
		"managed group": func(r *gceserver.Resource) {
			r.Metadata = &gceserver.Metadata{Items: []gceserver.MetadataItem{{Key: "created-by", Value: "projects/4711/zones/z/instanceGroupManagers/g"}}}
		},
		"DELETE":       scheduled(gceserver.Scheduling{ProvisioningModel: "SPOT", TerminationAction: "DELETE"}),
		"FLEX_START":   scheduled(gceserver.Scheduling{ProvisioningModel: "FLEX_START"}),
		"staging":      labeled("kubernetes-io-cluster-staging", "owned"),
		"network-name": on(gceserver.Global("networks", "elsewhere")),
	} {
		row(t, words, func(t *testing.T, c *cloud) {
			c.configure(func(o *gce.Options) { o.ClusterName = "prod" })
			wantError(t, c.checkStop(c.launch("a", change)), cloudprovider.ErrInvalid, words)
		})
	}
	inBubble(t, func(t *testing.T, c *cloud) {
		node := c.launch("a", labeled("kubernetes-io-cluster-prod", "owned"))
		must(t, c.checkStop(node))
		node.Labels = map[string]string{"karpenter.sh/nodepool": "default"}
		wantError(t, c.checkStop(node), cloudprovider.ErrInvalid, "Karpenter")
		wantError(t, c.stop(c.launch("b", withLocalSSD)), cloudprovider.ErrInvalid, "Local SSD")
		wantError(t, c.stop(newNode("a", "gce://other/us-central1-a/a")), cloudprovider.ErrInvalid, "project other")
	})
}
