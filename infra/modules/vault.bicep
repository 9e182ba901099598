// The vault for the sealing key, and for any secret that a setting refers to.
// configure.py makes the key, since a template would write it again on every deployment.
param name string
param principalId string
param deployerId string
param protectFromPurge bool
param isPrivate bool
param location string = resourceGroup().location

var readerRole = '4633458b-17de-408a-b874-0445c86b69e6' // Key Vault Secrets User
var officerRole = 'b86a8fe4-44ce-4948-aee5-eccb2c155cd7' // Key Vault Secrets Officer

resource vault 'Microsoft.KeyVault/vaults@2023-07-01' = {
  name: name
  location: location
  properties: {
    tenantId: tenant().tenantId
    sku: { family: 'A', name: 'standard' }
    enableRbacAuthorization: true
    // The service refuses false.
    enablePurgeProtection: protectFromPurge ? true : null
    publicNetworkAccess: isPrivate ? 'Disabled' : 'Enabled'
  }
}

resource access 'Microsoft.Authorization/roleAssignments@2022-04-01' = {
  scope: vault
  name: guid(vault.id, principalId, readerRole)
  properties: {
    roleDefinitionId: subscriptionResourceId('Microsoft.Authorization/roleDefinitions', readerRole)
    principalId: principalId
    principalType: 'ServicePrincipal'
  }
}

// It names no principalType, since the deployer may be a user or a service principal.
resource deployerAccess 'Microsoft.Authorization/roleAssignments@2022-04-01' = if (!empty(deployerId)) {
  scope: vault
  name: guid(vault.id, deployerId, officerRole)
  properties: {
    roleDefinitionId: subscriptionResourceId('Microsoft.Authorization/roleDefinitions', officerRole)
    principalId: deployerId
  }
}

output id string = vault.id
output name string = vault.name
