package aws

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	tagging "github.com/aws/aws-sdk-go-v2/service/resourcegroupstaggingapi"
	tagtypes "github.com/aws/aws-sdk-go-v2/service/resourcegroupstaggingapi/types"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/call"
)

// searchTimeout keeps a network with no way to the tag search from holding up a teardown.
const searchTimeout = 30 * time.Second

// neverSearched is what no listing covers.
var neverSearched = cloudprovider.Omission{
	Types: "other regions; IAM, Route 53 and whatever else the region's tag search does not cover; " +
		"untagged resources of types that teardown does not delete",
}

// partTypes go with a security group or a balancer.
var partTypes = []string{"ec2:security-group-rule", "elasticloadbalancing:listener", "elasticloadbalancing:listener-rule"}

// searchTags finds what is tagged for the cluster, apart from the types that were
// listed. The search goes on showing deleted resources, so their listings are believed.
func (c *clients) searchTags(ctx context.Context, cluster string, listed []string) ([]*item, error) {
	if c.ec2.Options().BaseEndpoint != nil && c.tagging.Options().BaseEndpoint == nil {
		// The credentials may be for another cloud than AWS.
		return nil, errors.New("EC2 has an endpoint of its own and the tag search has none; " +
			"add a ServiceOverride for resourcegroupstaggingapi")
	}
	ctx, cancel := context.WithTimeout(ctx, searchTimeout)
	defer cancel()
	var filters []tagtypes.TagFilter
	for _, prefix := range ownerPrefixes {
		filters = append(filters, tagtypes.TagFilter{Key: aws.String(prefix + cluster)})
	}
	for _, key := range append([]string{legacyClusterTag}, mentionTags...) {
		filters = append(filters, tagtypes.TagFilter{Key: aws.String(key), Values: []string{cluster}})
	}
	var items []*item
	// A resource must pass all the filters of a request, so each has its own.
	for filter := range slices.Chunk(filters, 1) {
		in := &tagging.GetResourcesInput{TagFilters: filter, ResourcesPerPage: aws.Int32(100)}
		found, err := allPages(ctx, tagging.NewGetResourcesPaginator(c.tagging, in),
			func(page *tagging.GetResourcesOutput) []*item {
				return mapSlice(page.ResourceTagMappingList, taggedItem)
			})
		if err != nil {
			return items, err
		}
		call.Progress(ctx)
		items = append(items, slices.DeleteFunc(found, func(it *item) bool {
			return it.Type == "" || slices.Contains(listed, string(it.Type)) || slices.Contains(partTypes, string(it.Type))
		})...)
	}
	return items, nil
}

// taggedItem takes its type from the ARN, as in "events:rule", or "sqs" for a
// service that has only one.
func taggedItem(found tagtypes.ResourceTagMapping) *item {
	parsed, _ := arn.Parse(aws.ToString(found.ResourceARN))
	kind := parsed.Service
	if end := strings.IndexAny(parsed.Resource, "/:"); end > 0 {
		kind += ":" + parsed.Resource[:end]
	}
	foundTags := tagsOf(found.Tags, func(t tagtypes.Tag) (*string, *string) { return t.Key, t.Value })
	it := newItem(cloudprovider.ResourceType(kind), found.ResourceARN, nil, foundTags)
	it.undeletable = true
	return it
}
