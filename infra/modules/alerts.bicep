// Alerts on the audit records. docs/operations.md says what to do about each.
param insightsId string
param email string
param location string = resourceGroup().location

var audit = loadTextContent('audit.kql')
var alerts = [
  {
    name: 'unknown-outcome'
    description: 'A call other than a read may have run, and nothing has settled that. See tool-gateway calls --in-doubt.'
    query: 'audit | where tobool(record.in_doubt)'
    operator: 'GreaterThan'
    threshold: 0
  }
  {
    name: 'stale-registry'
    description: 'The registry has not been read for 15 minutes: its source is failing, or the timer is not running.'
    query: 'audit | where record.event == "refresh" and record.outcome == "read"'
    operator: 'LessThan'
    threshold: 1
  }
  {
    name: 'open-breaker'
    description: 'A server failed several calls in a row, and the gateway has stopped calling it.'
    query: 'audit | where record.event == "breaker_open"'
    operator: 'GreaterThan'
    threshold: 0
  }
  {
    // The host's requests include those that never reached the gateway's code, but may be sampled. Either count will do.
    name: 'server-errors'
    description: 'Five or more requests got a 5xx status within 15 minutes.'
    query: 'audit | where record.event == "refusal" and record.outcome in ("internal_error", "upstream_error", "unavailable", "acceptance_unknown") | count | union (requests | where toint(resultCode) >= 500 | count) | where Count >= 5'
    operator: 'GreaterThan'
    threshold: 0
  }
  {
    name: 'failing-function'
    description: 'A timer or an activity failed. Its record names the function and the type of error.'
    query: 'audit | where record.event == "function_failed"'
    operator: 'GreaterThan'
    threshold: 0
  }
  {
    name: 'expired-approval'
    description: 'A call waited for an approver until it expired, and did not run.'
    query: 'audit | where record.event == "call" and tobool(record.approval_expired)'
    operator: 'GreaterThan'
    threshold: 0
  }
]

resource people 'Microsoft.Insights/actionGroups@2023-01-01' = if (!empty(email)) {
  name: 'tool-gateway'
  location: 'global'
  properties: {
    groupShortName: 'toolgateway'
    enabled: true
    emailReceivers: [{ name: 'operators', emailAddress: email, useCommonAlertSchema: true }]
  }
}

resource rules 'Microsoft.Insights/scheduledQueryRules@2022-06-15' = [
  for alert in alerts: {
    name: alert.name
    location: location
    properties: {
      description: alert.description
      enabled: true
      severity: 2
      scopes: [insightsId]
      evaluationFrequency: 'PT5M'
      windowSize: 'PT15M'
      // A new workspace has no tables until the first record arrives.
      skipQueryValidation: true
      criteria: {
        allOf: [
          {
            query: '${audit}${alert.query}'
            timeAggregation: 'Count'
            operator: alert.operator
            threshold: alert.threshold
          }
        ]
      }
      actions: { actionGroups: empty(email) ? [] : [people.id] }
    }
  }
]
