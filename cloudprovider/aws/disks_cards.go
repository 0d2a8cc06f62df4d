package aws

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// cardPicker spreads volumes over the EBS cards of an instance that has several.
// Each card has its own share of the bandwidth, and EC2 puts all on the first.
type cardPicker struct {
	types *instanceTypes
	// shown is what the last lookup of an instance said. Callers look before they
	// attach, since they need a free device.
	shown memo[string, instanceCards]
	// undescribed holds the types that EC2 has just failed to describe.
	undescribed memo[types.InstanceType, struct{}]

	mu sync.Mutex
	// chosen holds our own choices by instance, which lookups may not show yet.
	chosen memo[string, cardsByVolume]
}

type cardsByVolume map[string]int32

type instanceCards struct {
	instanceType types.InstanceType
	cards        cardsByVolume
}

func newCardPicker(t *instanceTypes) *cardPicker {
	return &cardPicker{
		types:       t,
		shown:       newMemo[string, instanceCards](forADay),
		undescribed: newMemo[types.InstanceType, struct{}](briefly),
		chosen:      newMemo[string, cardsByVolume](briefly),
	}
}

func (p *cardPicker) note(instance *types.Instance) {
	cards := cardsByVolume{}
	for _, mapping := range instance.BlockDeviceMappings {
		if ebs := mapping.Ebs; ebs != nil {
			cards[aws.ToString(ebs.VolumeId)] = aws.ToInt32(ebs.EbsCardIndex)
		}
	}
	p.shown.put(aws.ToString(instance.InstanceId), instanceCards{instance.InstanceType, cards})
}

// pick returns the card with the fewest volumes, or nil to leave the choice to EC2.
func (p *cardPicker) pick(ctx context.Context, instance, volume string) (*int32, error) {
	shown, ok := p.shown.get(instance)
	if !ok || p.undescribed.has(shown.instanceType) {
		return nil, nil
	}
	h, err := p.types.describe(ctx, shown.instanceType)
	if errors.Is(err, cloudprovider.ErrThrottled) || ctx.Err() != nil {
		return nil, err
	}
	if err != nil {
		// The vendor's policy lacks the action, and a volume works on any card.
		p.undescribed.put(shown.instanceType, struct{}{})
		klog.FromContext(ctx).Info("Volumes go on the first EBS card", "instanceType", shown.instanceType, "reason", err)
	}
	if h.ebsCards < 2 {
		return nil, nil
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	chosen, ok := p.chosen.get(instance)
	if !ok {
		chosen = cardsByVolume{}
	}
	all := maps.Clone(chosen)
	maps.Copy(all, shown.cards)
	load := make([]int, h.ebsCards)
	for other, card := range all {
		if other != volume && card >= 0 && card < h.ebsCards {
			load[card]++
		}
	}
	card := int32(slices.Index(load, slices.Min(load))) //nolint:gosec // It is below ebsCards.
	chosen[volume] = card
	p.chosen.put(instance, chosen)
	return &card, nil
}

// release forgets the choice for a volume that was refused or is being detached.
func (p *cardPicker) release(instance, volume string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	chosen, _ := p.chosen.get(instance)
	delete(chosen, volume)
}
